def with_repair(result, *_):
    return result
