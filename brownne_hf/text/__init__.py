"""The trainer as a library: options -> examples -> plan -> model -> scores -> run folder."""
