"""The saved format of estimators, and its migrations."""
