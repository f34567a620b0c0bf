package a2agateway

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/sdk/x402"
)

// ownerRetention is how long a task can be followed up after its first answer.
const ownerRetention = 30 * 24 * time.Hour

// contextPrefix keeps a context, whose id a caller may choose, from passing for a task with that id.
const contextPrefix = "context "

// followUps are the methods of A2A 1.0 and 0.3 that act on a task, with the
// parameter that names it. They are free to the token that paid for the task.
var followUps = map[string]string{
	"GetTask": "id", "CancelTask": "id", "SubscribeToTask": "id",
	"CreateTaskPushNotificationConfig": "taskId", "GetTaskPushNotificationConfig": "taskId",
	"ListTaskPushNotificationConfigs": "taskId", "DeleteTaskPushNotificationConfig": "taskId",

	"tasks/get": "id", "tasks/cancel": "id", "tasks/resubscribe": "id",
	"tasks/pushNotificationConfig/set": "taskId", "tasks/pushNotificationConfig/get": "id",
	"tasks/pushNotificationConfig/list": "id", "tasks/pushNotificationConfig/delete": "id",
}

// errNotOwner is answered as an unknown task is, so that it does not tell which ids exist.
var errNotOwner = errors.New("the request names a task or context that is not the caller's")

// references are the digests of the tasks and contexts that some JSON names.
type references struct{ tasks, contexts [][]byte }

// findReferences reads ids under every spelling that an agent might accept: Go ignores case, and
// protobuf takes snake_case. A top-level member named taskParam is a task's id too.
func findReferences(value jsontext.Value, taskParam string) (found references) {
	tokens := jsontext.NewDecoder(bytes.NewReader(value))
	for {
		token, err := tokens.ReadToken()
		if err != nil {
			return found // at the end, since the value was decoded before
		}
		depth := tokens.StackDepth()
		if kind, length := tokens.StackIndex(depth); kind != '{' || length%2 == 0 {
			continue // not a member's name
		}
		name := strings.ReplaceAll(token.String(), "_", "")
		is := func(wanted string) bool { return wanted != "" && strings.EqualFold(name, wanted) }
		switch {
		case is("parts"), is("metadata"):
			_ = tokens.SkipValue() // users' own data
		case is("taskId"), is("referenceTaskIds"), depth == 1 && is(taskParam):
			found.tasks = append(found.tasks, readIDs(tokens, "")...)
		case is("contextId"):
			found.contexts = append(found.contexts, readIDs(tokens, contextPrefix)...)
		}
	}
}

// readIDs reads an id or a list of them. One that is no string is kept as JSON, in case the agent converts it.
func readIDs(tokens *jsontext.Decoder, prefix string) (digests [][]byte) {
	value, _ := tokens.ReadValue()
	var ids []jsontext.Value
	if json.Unmarshal(value, &ids) != nil {
		ids = []jsontext.Value{value}
	}
	for _, id := range ids {
		if text := x402.PlainText(id); text != "" {
			digests = append(digests, digest(prefix+text))
		}
	}
	return digests
}

// checkFollowUp requires that the token paid for every task that is named, and that one is.
// An id is no secret: it shows in logs, in push notifications, and to the registry.
func (g *Gateway) checkFollowUp(ctx context.Context, token string, tasks [][]byte) error {
	if len(tasks) == 0 {
		return errNotOwner
	}
	return g.require(ctx, `
		SELECT NOT EXISTS (SELECT unnest($2::bytea[]) EXCEPT SELECT id FROM a2a_owners WHERE payee = $1 AND id = ANY($2) AND token = $3)`,
		g.DID, tasks, digest(token))
}

// checkMessage keeps a message out of other callers' tasks and contexts, whose history
// the agent would show it. A caller may start a context under an id of its own.
func (g *Gateway) checkMessage(ctx context.Context, work served, named references) error {
	if named.tasks == nil && named.contexts == nil {
		return nil
	}
	return g.require(ctx, `
		SELECT NOT EXISTS (
			SELECT unnest($2::bytea[]) UNION SELECT id FROM a2a_owners WHERE payee = $1 AND id = ANY($3)
			EXCEPT SELECT id FROM a2a_owners WHERE payee = $1 AND id = ANY($2::bytea[] || $3::bytea[]) AND issuer = $4 AND caller = $5)`,
		g.DID, named.tasks, named.contexts, work.Issuer, work.Caller)
}

func (g *Gateway) require(ctx context.Context, query string, args ...any) error {
	var allowed bool
	if err := g.Pool.QueryRow(ctx, query, args...).Scan(&allowed); err != nil || allowed {
		return err
	}
	return errNotOwner
}

// recordOwner records that the task and context in the agent's answer belong to a token.
func (g *Gateway) recordOwner(ctx context.Context, work served, ids [][]byte) error {
	if len(ids) == 0 {
		return nil
	}
	_, err := g.Pool.Exec(ctx, `
		INSERT INTO a2a_owners (payee, id, token, issuer, caller) SELECT $1, unnest($2::bytea[]), $3, $4, $5 ON CONFLICT DO NOTHING`,
		g.DID, ids, digest(work.Token), work.Issuer, work.Caller)
	return err
}
