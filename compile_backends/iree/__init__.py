"""The IREE backend. Keep this file free of imports: exports carry it."""
