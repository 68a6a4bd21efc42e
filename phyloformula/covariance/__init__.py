"""How the levels of a group are related. Importing a module registers its structures."""
