"""Joins the packs for one fleet. What is collected, kept and counted all follows from what rules and panels read."""
