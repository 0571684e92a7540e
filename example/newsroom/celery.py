from celery import Celery

from newsroom.articles import Articles

app = Celery("newsroom")


@app.task(name="newsroom.archive")
def archive(keep: int) -> int:
    articles = Articles()
    with articles.db:
        return articles.keep_newest(keep)
