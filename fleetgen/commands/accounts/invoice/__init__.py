"""Explains the difference between the ledger and an invoice in FOCUS files, by cause and to the cent."""
