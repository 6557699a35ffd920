"""Sets models against a reference, for the page and for `tsbatch compare`."""
