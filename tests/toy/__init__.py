"""The bundled toy model, and the script that trains it."""
