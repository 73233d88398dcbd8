"""Everything that loading refuses in a flow whose keys and types are right."""

from trioflow.definition.checks.activities import check_activities
from trioflow.definition.checks.agent_events import check_agent_events, check_schedule
from trioflow.definition.checks.declarations import check_declarations
from trioflow.definition.checks.labels import check_labels
from trioflow.definition.checks.mentions import check_expressions
from trioflow.definition.checks.people import check_human_tasks
from trioflow.definition.checks.properties import check_properties
from trioflow.definition.checks.routes import check_routes
from trioflow.definition.checks.subject import CoreServices, Subject


def check_flow(subject: Subject, services: CoreServices) -> None:
    count, limit = len(subject.entries), services.limits.activities
    if count > limit:
        subject.document.report(("activities",), f"{count:,} activities are more than the limit of {limit:,}")
        return
    for check in (check_declarations, check_activities, check_human_tasks, check_expressions):
        check(subject, services)
    check_agent_events(subject, services)
    check_schedule(subject, services)
    check_labels(subject, services)
    check_routes(subject)
    check_properties(subject, services)
