"""The subjects, a module each. Every Pack and Section that a module here declares is part of fleetgen."""
