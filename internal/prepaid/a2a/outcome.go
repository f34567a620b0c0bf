package a2a

import (
	"cmp"
	"strings"

	"github.com/souk402/souk/internal/prepaid/jsonrpc"
)

// Progress is how far an agent has got with a piece of work.
type Progress int

// The degrees of progress.
const (
	Working Progress = iota
	Delivered
	Undelivered // the agent says that it could not do the work
	Canceled    // by either side, perhaps after much of the work was streamed
)

// An Outcome is what one response says about the work.
type Outcome struct {
	Progress Progress
	TaskID   string
	Text     string // the text parts of the answer, one to a line
}

// OutcomeOf reads a response to sending a message or getting a task, in A2A 1.0 or 0.3.
func OutcomeOf(response jsonrpc.Response) Outcome {
	if response.Failed() {
		return Outcome{Progress: Undelivered, Text: as[string](as[Card](response.Error)["message"])}
	}
	event := as[Card](response.Result)
	for _, wrapper := range []string{"task", "message", "statusUpdate", "artifactUpdate"} {
		if inner := as[Card](event[wrapper]); inner != nil {
			event = inner
		}
	}
	if _, isMessage := event["parts"]; isMessage {
		return Outcome{Progress: Delivered, TaskID: as[string](event["taskId"]), Text: textOf(event)}
	}
	status := as[Card](event["status"])
	state := strings.ToLower(strings.TrimPrefix(as[string](status["state"]), "TASK_STATE_"))
	return Outcome{
		Progress: progressByState[strings.ReplaceAll(state, "_", "-")],
		TaskID:   cmp.Or(as[string](event["id"]), as[string](event["taskId"])),
		Text:     textOf(append(as[[]Card](event["artifacts"]), as[Card](status["message"]))...),
	}
}

// progressByState leaves out the states that mean Working.
var progressByState = map[string]Progress{
	"completed": Delivered, "input-required": Delivered, "auth-required": Delivered,
	"failed": Undelivered, "rejected": Undelivered, "canceled": Canceled,
}

func textOf(holders ...Card) string {
	var lines []string
	for _, holder := range holders {
		for _, part := range as[[]Card](holder["parts"]) {
			if text := as[string](part["text"]); text != "" {
				lines = append(lines, text)
			}
		}
	}
	return strings.Join(lines, "\n")
}
