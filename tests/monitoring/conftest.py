from tests.operating.conftest import database_url, old, old_database, old_folder, place, postgres

__all__ = ["database_url", "old", "old_database", "old_folder", "place", "postgres"]
