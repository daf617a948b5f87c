"""Data: packed rows in WebDataset shards, and the stream of batches made from them."""
