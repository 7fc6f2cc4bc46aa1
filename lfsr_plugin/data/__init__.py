"""The LMDB store, the datasets and the training loader."""
