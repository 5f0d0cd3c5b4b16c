class DeviceMethods:
    pass
