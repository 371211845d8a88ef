"""One run of the programs: the broker between them, and the gate that lets a result out."""
