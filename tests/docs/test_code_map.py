import re

import pytest

from tests.docs.pages import ROOT, code_in, read


@pytest.mark.parametrize("page", ["code-map.md", "architecture.md"])
def test_every_path_exists(page):
    prose = re.sub(r"(?s)```.*?```", "", read(page))
    paths = [each for each in code_in(prose) if re.fullmatch(r"[\w-]+/[\w/.-]*", each)]
    assert paths
    assert [
        each
        for each in paths
        if not (ROOT / each).exists() and not (ROOT / "engine/trioflow" / each).exists()
    ] == []
