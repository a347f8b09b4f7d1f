"""Warns of the user's Helm values that defeat or outrank the generated ones, in whichever way they are spelt."""
