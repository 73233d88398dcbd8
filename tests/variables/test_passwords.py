import html
import json
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.variables.support import KEY, OTHER_KEY, create, declare, restarted, vault_with
from trioflow.variables import MASK, StreamMasker, VariableError

LOGIN = declare(secret="password", other="password", note="any")
PASSWORD = "pä55 \"w/örd\\&密码😀'x"
SPELLINGS = [
    str,
    lambda text: json.dumps(text)[1:-1],
    lambda text: json.dumps(text, ensure_ascii=False)[1:-1].replace("/", "\\/"),
    lambda text: json.dumps(json.dumps(text)[1:-1])[1:-1],
    lambda text: repr(text)[1:-1],
    lambda text: ascii(text)[1:-1],
    lambda text: repr(text.encode())[2:-1],
    quote,
    quote_plus,
    lambda text: quote(quote(text, safe="")),
    lambda text: quote(json.dumps(text)[1:-1]),
    html.escape,
]
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)


def keeper_of(password):
    return create(LOGIN, {"secret": password}).context.secrets


@pytest.mark.parametrize(
    ("typed", "text"), [(PASSWORD,) * 2, ("007123",) * 2, (123456, "123456"), ("{a}",) * 2]
)
def test_the_store_value_is_ciphertext_and_the_runtime_value_is_text(typed, text):
    state = restarted(create(LOGIN, {"secret": typed}))
    stored = state.get_store_value("secret")
    assert stored == {"value": "", "secret": stored["secret"]}
    assert text not in stored["secret"]
    assert state.get("secret") == text


def test_the_ciphertext_tells_neither_length_nor_equality():
    state = create(LOGIN, {"secret": "a"})
    ciphertexts = []
    for password in ("a", "a", "a" * 40):
        state.set("secret", password)
        ciphertexts.append(state.get_store_value("secret")["secret"])
    assert len(set(ciphertexts)) == 3
    assert len(set(map(len, ciphertexts))) == 1


@pytest.mark.parametrize("typed", [1.5, True, ["a"], {"value": "a", "secret": ""}, "a" * 16_385])
def test_what_is_not_a_password_is_refused(typed):
    with pytest.raises(VariableError, match=r"'secret'.*password"):
        create(LOGIN, {"secret": typed})


@pytest.mark.parametrize("spelt", [dict, json.dumps])
def test_its_owner_can_supply_a_store_value_again(spelt):
    stored = create(LOGIN, {"secret": PASSWORD}).get_store_value("secret")
    again = create(LOGIN, {"secret": spelt(stored)})
    assert (again.get_store_value("secret"), again.get("secret")) == (stored, PASSWORD)
    assert again.context.secrets.mask(PASSWORD) == MASK


@pytest.mark.parametrize(
    ("key", "elsewhere", "cause"),
    [
        ("secret", {"user": "bob"}, "given by another user"),
        ("secret", {"flow_id": "another"}, "cannot be decrypted"),
        ("other", {}, "cannot be decrypted"),
        ("secret", {"vault": vault_with(OTHER_KEY)}, "cannot be decrypted"),
    ],
)
def test_a_store_value_is_bound_to_its_user_flow_variable_and_key(key, elsewhere, cause):
    stored = create(LOGIN, {"secret": PASSWORD}).get_store_value("secret")
    with pytest.raises(VariableError, match=cause):
        create(LOGIN, {key: stored}, **elsewhere)


def test_any_change_to_the_ciphertext_is_an_error():
    text = create(LOGIN, {"secret": PASSWORD}).get_store_value("secret")["secret"]
    flipped = [text[:at] + ("B" if text[at] == "A" else "A") + text[at + 1 :] for at in range(len(text))]
    for altered in [*flipped, text[:-4], text + "!", "", "密"]:
        with pytest.raises(VariableError, match="cannot be decrypted"):
            create(LOGIN, {"secret": {"value": "", "secret": altered}})


def test_after_a_rotation_the_older_key_still_decrypts_and_the_newer_encrypts():
    state = create(LOGIN, {"secret": PASSWORD, "note": f"Bearer {PASSWORD}"})
    state = restarted(state, vault_with(OTHER_KEY, KEY))
    assert (state.get("secret"), state.get("note")) == (PASSWORD, f"Bearer {PASSWORD}")
    state.set("secret", "changed")
    only_newer = create(LOGIN, {"secret": state.get_store_value("secret")}, vault=vault_with(OTHER_KEY))
    assert only_newer.get("secret") == "changed"


@pytest.mark.parametrize("spelling", [spell(PASSWORD) for spell in SPELLINGS])
def test_a_value_that_contains_it_stays_whole_is_stored_encrypted_and_is_shown_masked(spelling):
    value = {"header": [f"Bearer {spelling}!"], spelling: 1}
    state = restarted(create(LOGIN, {"secret": PASSWORD, "note": value}))
    stored = state.get_store_value("note")
    assert "55" + spelling.partition("55")[2][:3] not in str(stored)
    assert state.get("note") == value
    for form in (stored, value):
        assert state.context.secrets.mask(form) == {"header": [f"Bearer {MASK}!"], MASK: 1}


def test_a_password_of_digits_is_guarded_as_a_number_too():
    secrets = keeper_of("48151623")
    stored = secrets.seal({"pin": 48151623, "count": 4815})
    assert "48151623" not in str(stored)
    assert secrets.unseal(stored) == {"pin": 48151623, "count": 4815}
    assert secrets.mask(stored) == {"pin": MASK, "count": 4815}


def test_a_short_password_is_masked_only_as_a_whole_value():
    assert keeper_of("apple").mask(["apple", "an apple a day"]) == [MASK, "an apple a day"]
    assert keeper_of("apples").mask(["apples", "two apples a day"]) == [MASK, f"two {MASK} a day"]


def test_a_replaced_password_stays_masked_after_a_restart():
    state = create(LOGIN, {"secret": "first-password"})
    state.set("secret", "second-password")
    assert restarted(state).context.secrets.mask("first-password, second-password") == f"{MASK}, {MASK}"


def test_overlapping_passwords_leave_no_part_showing():
    secrets = create(LOGIN, {"secret": "abcdefgh", "other": "efghijkl"}).context.secrets
    assert secrets.mask("<abcdefghijkl>") == f"<{MASK}>"


def test_a_long_key_file_is_masked():
    password = "\n".join(f"line+{number}/of=the=key" for number in range(200))
    secrets = keeper_of(password)
    assert secrets.mask([f"<{password}>", json.dumps(password)]) == [f"<{MASK}>", f'"{MASK}"']


def test_a_form_field_is_a_password_like_any_other():
    state = create({})
    answer = state.check_form(LOGIN, {"secret": "hunter22", "note": "I typed hunter22"}, "bob")
    secrets = restarted(state).context.secrets
    assert "hunter22" not in str(answer)
    assert secrets.unseal(answer) == {"secret": "hunter22", "other": None, "note": "I typed hunter22"}
    shown = secrets.mask(answer)
    assert (shown["secret"]["value"], shown["note"]) == ("", f"I typed {MASK}")


def test_provided_secrets_are_guarded_and_other_external_values_are_not():
    state = create(
        LOGIN, external={"secret": "from-a-vault", "plan": "enterprise"}, runtime_only={"auth": ["session-1"]}
    )
    state.set("note", "from-a-vault session-1 enterprise")
    assert state.context.secrets.mask(state.get_store_value("note")) == f"{MASK} {MASK} enterprise"
    assert "session-1" not in str(state.to_store_record())
    assert state.get("note") == "from-a-vault session-1 enterprise"


def test_another_familys_stored_text_is_only_text():
    vault = vault_with()
    theirs = create(LOGIN, {"secret": PASSWORD, "note": PASSWORD}, vault=vault).get_store_value("note")
    assert create(LOGIN, {"secret": "my-own", "note": theirs}, vault=vault).get("note") == theirs


def test_a_stream_holds_back_only_what_may_become_the_password():
    masker = StreamMasker(keeper_of("hunter22"))
    shown = [masker.feed(piece) for piece in ["It is ", "hun", "ter", "22", ". A hunt", "ing dog. hunt"]]
    assert shown[:3] == ["It is ", "", ""]
    assert "".join(shown) == f"It is {MASK}. A hunting dog. "
    assert masker.flush() == "hunt"


@seeded
@given(
    password=st.text('ab1 %\\"&é密\n', min_size=1, max_size=10),
    around=st.lists(st.text('ab1 %\\"&u0.', max_size=6), min_size=2, max_size=2),
    spell=st.sampled_from(SPELLINGS),
    piece_length=st.integers(1, 5),
)
def test_any_password_in_any_spelling_survives_sealing_and_streams_as_it_masks(
    password, around, spell, piece_length
):
    secrets = keeper_of(password)
    text = spell(password).join(around)
    stored = secrets.seal(text)
    assert secrets.unseal(stored) == text
    assert secrets.seal(stored) == stored
    masker = StreamMasker(secrets)
    streamed = "".join(masker.feed(text[at : at + piece_length]) for at in range(0, len(text), piece_length))
    assert streamed + masker.flush() == secrets.mask(text) == secrets.mask(stored)
    if len(password) >= 6:
        assert MASK in secrets.mask(text)
        assert password not in secrets.mask(text)
