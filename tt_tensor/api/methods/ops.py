class OpMethods:
    pass
