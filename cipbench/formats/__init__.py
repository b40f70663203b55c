"""Users' array files. `reading` and `writing` choose the format by the file's extension."""
