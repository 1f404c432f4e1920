"""The HTTP service. Only `service`, `server` and `hooks` import BentoML."""
