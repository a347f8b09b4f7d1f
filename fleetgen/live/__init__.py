"""The only sockets and child processes. The compiler imports nothing from here."""
