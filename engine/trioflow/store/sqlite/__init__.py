"""The default store: one SQLite file in a data folder, beside the folder's uploads."""
