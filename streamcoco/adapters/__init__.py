"""streamcoco as a classifier for river (`adapters.river`) or scikit-learn (`adapters.sklearn`)."""
