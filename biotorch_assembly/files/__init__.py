"""Reading and writing files: tensors, config documents and what ships with the package."""
