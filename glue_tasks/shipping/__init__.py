"""`brownne predict` and `brownne export`: using a finished run."""
