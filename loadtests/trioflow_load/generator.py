"""Locust as `trioflow load` runs it: with errors in its log, and without its own tables and advice."""

import logging
import resource

from locust.main import main

if __name__ == "__main__":
    logging.basicConfig(level=logging.ERROR, format="Locust: %(message)s")
    # Each user holds a connection or two, and Locust by itself asks for only 10,000.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    if most_files != resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    main()  # type: ignore[no-untyped-call]
