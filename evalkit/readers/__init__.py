"""Files in, plain records out: tables, documents and other tools' results."""
