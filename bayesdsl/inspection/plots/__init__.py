"""Charts of importance, effects and explanations, which `Model.plot` and the report share."""
