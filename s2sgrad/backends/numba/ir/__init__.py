"""What a kernel's IR adds to the common one: machine types, strided views and maps, with their builder."""
