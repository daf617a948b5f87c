"""The model: its layers, its loss, and the folder that stores it."""
