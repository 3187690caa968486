"""Send a page's form as a browser would, with all that the page put in it."""

from html.parser import HTMLParser


class Form:
    def __init__(self, client, page, button):
        """Take the form of `page`, a response, that has a button with that text."""
        parser = _Forms()
        parser.feed(page.text)
        [self._form] = [each for each in parser.forms if button in each["buttons"]]
        self._client, self._button = client, button
        self._url = self._form.get("action") or page.request["PATH_INFO"]
        self.fields = self._form["fields"]

    def send(self, **typed):
        fields = self.fields | typed | self._form["buttons"][self._button]
        send = self._client.post if self._form.get("method") == "post" else self._client.get
        return send(self._url, fields, follow=True)


class _Forms(HTMLParser):
    def __init__(self):
        super().__init__()
        self.forms, self._text, self._select = [], "", None

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        if tag == "form":
            self.forms.append({**attributes, "fields": {}, "buttons": {}})
        elif tag == "input" and attributes.get("type") not in ("checkbox", "file"):
            self.forms[-1]["fields"][attributes["name"]] = attributes.get("value", "")
        elif tag == "select":
            self._select = attributes["name"]
        elif tag in ("option", "textarea", "button"):
            self._open, self._text = attributes, ""

    def handle_data(self, data):
        self._text += data

    def handle_endtag(self, tag):
        if tag == "select":
            self._select = None
        if not (
            self.forms and (tag in ("textarea", "button") or (tag == "option" and self._select))
        ):
            return
        form, opened = self.forms[-1], self._open
        if tag == "textarea":
            form["fields"][opened["name"]] = self._text
        elif tag == "button":
            sent = {opened["name"]: opened.get("value", "")} if "name" in opened else {}
            form["buttons"][self._text] = sent
        elif "selected" in opened or self._select not in form["fields"]:
            form["fields"][self._select] = opened.get("value", self._text)
