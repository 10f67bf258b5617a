"""`install` puts this folder on `sys.path`, which `multiprocessing` hands to a child."""
