"""From locations and file formats to documents.

`locations` finds a source's files, `pieces` cuts them into pieces (on workers, through `cutting`), and `documents`
reads one piece. `formats` has the readers.
"""
