"""The scripts that make the numbers which lite ships with."""
