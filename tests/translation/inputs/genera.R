birds$genus <- sub("_.*", "", birds$Species)  # the first word
