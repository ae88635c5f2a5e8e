"""What `brownne check` runs on a machine's own device. The tests run the same checks."""
