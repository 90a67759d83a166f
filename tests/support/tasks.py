from contextpilot.tasks.reader import stream_tasks


def read_tasks(path, document_dir):
    return list(stream_tasks(path, document_dir))
