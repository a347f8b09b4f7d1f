"""The one simulator: scenes in, samples out. It opens no socket and reads no clock."""
