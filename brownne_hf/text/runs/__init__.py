"""Run folders: writing them, opening them, predicting with them and exporting them."""
