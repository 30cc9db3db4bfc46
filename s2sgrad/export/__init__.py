"""Write a derivative as a module that runs without s2sgrad."""
