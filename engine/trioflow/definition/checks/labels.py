"""A label reads only variables that are stored with the instance, and never a password."""

from trioflow.definition.checks.mentions import Checker, Site
from trioflow.definition.checks.subject import CoreServices, Subject
from trioflow.definition.expressions.compiling import names_in
from trioflow.definition.labels import check_label_names


def check_labels(subject: Subject, services: CoreServices) -> None:
    flow = subject.flow
    with subject.reporting(("labels",)):
        check_label_names(flow.labels)
    for label, template in flow.labels.items():
        place, checker = ("labels", label), Checker(subject, services.limits.expression_chars)
        checker.check(Site(place, template), place, template)
        for name in sorted(names_in(template)) if checker.saw_everything else ():
            if name not in flow.variables:
                subject.report(place, f"a label can read only the flow's variables, and {name!r} is none")
            elif flow.variables[name].type == "password":
                subject.report(place, f"{name!r} is a password, which a label cannot hold")
