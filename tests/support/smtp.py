"""A real SMTP server on loopback."""

from email import message_from_bytes, policy

from aiosmtpd.controller import Controller

from perfci.system.processes import free_port


class Inbox:
    def __init__(self, **options):
        self.port = free_port()
        self.url = f"smtp://127.0.0.1:{self.port}"
        self.envelopes = []
        # By address: the reply that refuses it.
        self.refusing = {}
        # The reply that refuses every sender.
        self.refusing_senders = ""
        self._options = options
        self._controller = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        self._controller = Controller(
            self, hostname="127.0.0.1", port=self.port, ready_timeout=60, **self._options
        )
        self._controller.start()

    def stop(self):
        if self._controller:
            self._controller.stop()
        self._controller = None

    @property
    def mails(self):
        return [message_from_bytes(each.content, policy=policy.default) for each in self.envelopes]

    @property
    def recipients(self):
        return [address for each in self.envelopes for address in each.rcpt_tos]

    async def handle_MAIL(self, server, session, envelope, address, options):
        if self.refusing_senders:
            return self.refusing_senders
        envelope.mail_from = address
        return "250 OK"

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address in self.refusing:
            return self.refusing[address]
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self.envelopes.append(envelope)
        return "250 OK"


def text_of(mail, form="plain"):
    return mail.get_body([form]).get_content()
