"""Which tags the tagger may assign: merging spellings, and pruning by frequency."""
