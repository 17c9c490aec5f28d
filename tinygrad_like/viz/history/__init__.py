watch = None
