"""File output: atomic writes, array archives and spreadsheet-safe CSV."""
