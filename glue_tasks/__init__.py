"""The `brownne` command: LoRA fine-tuning on GLUE and on your own files."""
