"""What fleetgen knows, by subject. Every Pack and Section that is declared below this folder is found and used."""
