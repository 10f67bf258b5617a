"""Plans as one object file and a C header, for programs that have no Python.

The kernels, the filler and the workers' loop go in as the machine code that this process would run.
Only the few functions around them are compiled for the system, and LLVM writes its file format.
"""
