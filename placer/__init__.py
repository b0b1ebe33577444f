"""Decide where the experts of a mixture-of-experts model live."""
