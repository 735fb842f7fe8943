"""The SQLite file: history and decisions on either host, and on the embedded one the stages' states too."""
