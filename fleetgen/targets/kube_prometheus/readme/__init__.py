"""The steps and notes of the output's README."""
