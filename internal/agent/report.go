package agent

import (
	"cmp"
	"crypto/rand"
	"math/big"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/souk402/souk/internal/listed"
	"github.com/souk402/souk/internal/platform/privatefile"
	"github.com/souk402/souk/internal/platform/shorten"
	"github.com/souk402/souk/internal/wallet"
	"github.com/souk402/souk/sdk/channel"
	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/x402"
)

const (
	// maxInlineText is about 8,000 tokens. Anything longer is saved to a file, and only its start is shown.
	maxInlineText = 32 << 10
	previewBytes  = 2000
	// maxInlineImages keeps an answer under the megabyte that some clients take, once it is in base64.
	maxInlineImages = 700 << 10
	// maxAttachments bounds the images and files that are taken out of one tool's result.
	maxAttachments = 16
)

// extensions are for the types, as sniffed, that a saved file is named after. A seller's own
// name or type could make it a program or a page, so any other is saved as .txt or .bin.
var extensions = map[string]string{
	"image/png": ".png", "image/jpeg": ".jpg", "image/gif": ".gif", "image/webp": ".webp",
	"application/pdf": ".pdf", "application/zip": ".zip", "audio/mpeg": ".mp3", "audio/wave": ".wav", "video/mp4": ".mp4",
}

// A callOutput is the answer of the tool call.
type callOutput struct {
	Status     int      `json:"status,omitzero"`
	Payment    payment  `json:"payment"`
	LeftToday  string   `json:"leftToday,omitempty"`
	Refusal    *refusal `json:"refusal,omitempty"`
	Unfinished string   `json:"unfinished,omitempty"`
	Images     string   `json:"images,omitempty"`
	Files      []file   `json:"files,omitempty"`
	Untrusted  struct {
		Error   string         `json:"error,omitempty"`
		Body    jsontext.Value `json:"body,omitzero"`
		Text    string         `json:"text,omitempty"`
		Preview string         `json:"preview,omitempty"` // the start of a text that was saved to a file
	} `json:"untrusted"`

	images     []mcp.Content
	imageBytes int
}

type payment struct {
	Status      wallet.Status `json:"status"`
	Price       string        `json:"price,omitempty"`
	Charged     string        `json:"charged,omitempty"` // only if the price was a ceiling
	Note        string        `json:"note,omitempty"`
	PayTo       string        `json:"payTo,omitempty"`
	Network     string        `json:"network,omitempty"`
	Transaction string        `json:"transaction,omitempty"`
	Resumed     bool          `json:"resumed,omitzero"` // it is an earlier call's, and no other was made
}

// A file holds a seller's bytes, which are as untrusted as its text.
type file struct {
	Path  string `json:"path,omitempty"`
	Type  string `json:"type"`
	Bytes int    `json:"bytes"`
	Error string `json:"error,omitempty"`
}

func (s *server) report(r listed.Resource, result result) answer {
	out := &callOutput{Payment: paymentOf(result), Refusal: refusalFor(result.err)}
	terms := r.Accepts
	if result.Payment != nil {
		terms = []x402.Requirements{result.Offer.Requirements}
	}
	out.LeftToday = s.leftToday(r, terms)
	if result.err != nil {
		out.Untrusted.Error = result.err.Error()
	}
	if result.unfinished {
		out.Unfinished = "Call again with the same listing and input. That resumes this payment, and does not make another."
	}
	switch response := result.Response; {
	case result.job != nil:
		s.addBody(out, result.job.Output)
	case response == nil:
	case r.IsTool() && response.Status == http.StatusOK:
		s.addBody(out, s.takeAttachments(out, response.Body))
	default:
		out.Status = response.Status
		s.addBody(out, response.Body)
	}
	return answer{value: out, failed: result.err != nil, images: out.images}
}

func paymentOf(result result) payment {
	if result.Payment == nil || result.Outcome.Status == landing.Expired {
		return payment{Status: wallet.Unpaid}
	}
	p := payment{Status: wallet.Pending, Price: result.Offer.Price, PayTo: result.Offer.Requirements.PayTo, Network: result.Offer.Requirements.Network, Resumed: result.resumed}
	if call := result.Channel; call != nil {
		if result.Paid() {
			p.Status = wallet.Paid
		} else if call.Charge != nil {
			p.Status = wallet.Unpaid
		}
		if charged := result.Charged(); charged != p.Price {
			p.Charged = charged
		}
		return p
	}
	if result.Outcome.Status != landing.Pending {
		p.Status, p.Transaction = wallet.Paid, result.Outcome.Hash
	}
	if result.Outcome.Amount != nil {
		p.Charged = result.Charged()
	} else if result.Waived() {
		p.Note = "The seller says that it charged nothing. The ceiling counts against the day until the payment expires, in a few minutes."
	}
	return p
}

// leftToday returns what is left of the daily limit in the first of the options' assets that the wallet pays in.
// It adds what a payment channel holds for the resource, since that counted against the limit when it was deposited.
func (s *server) leftToday(r listed.Resource, options []x402.Requirements) string {
	for _, option := range options {
		for _, chain := range s.Chains {
			for _, asset := range chain.Assets {
				if chain.Network.ID != option.Network || asset.Contract != option.Asset {
					continue
				}
				if today, err := s.Wallet.Allowance(chain.Network, asset); err == nil {
					return asset.Format(new(big.Int).Add(today.Left, s.leftInChannel(r, option).Int()))
				}
			}
		}
	}
	return ""
}

func (s *server) leftInChannel(r listed.Resource, like x402.Requirements) channel.Amount {
	r.Accepts = slices.DeleteFunc(slices.Clone(r.Accepts), func(o x402.Requirements) bool {
		return o.Scheme != x402.SchemeBatch || o.Network != like.Network || o.Asset != like.Asset
	})
	offer, err := s.offer(r)
	if err != nil {
		return channel.Amount{}
	}
	record, _ := s.Wallet.Channel(offer.Channel().ID) // After an error it is empty.
	return record.Account.Left()
}

// addBody shows short text as it is, and attaches anything else.
func (s *server) addBody(out *callOutput, body []byte) {
	switch isText := isText(body); {
	case isText && len(body) <= maxInlineText && jsontext.Value(body).IsValid():
		out.Untrusted.Body = body
	case isText && len(body) <= maxInlineText:
		out.Untrusted.Text = string(body)
	case isText:
		out.Untrusted.Preview = shorten.End(string(body[:previewBytes*utf8.UTFMax]), previewBytes)
		fallthrough
	default:
		s.attach(out, body)
	}
}

func isText(data []byte) bool {
	return utf8.Valid(data) && strings.HasPrefix(http.DetectContentType(data), "text/")
}

// attach returns a small image as an image, and saves anything else to a file.
func (s *server) attach(out *callOutput, data []byte) {
	mimeType, _, _ := strings.Cut(http.DetectContentType(data), ";")
	extension := extensions[mimeType]
	if strings.HasPrefix(mimeType, "image/") && extension != "" && out.imageBytes+len(data) <= maxInlineImages {
		out.images, out.imageBytes = append(out.images, &mcp.ImageContent{Data: data, MIMEType: mimeType}), out.imageBytes+len(data)
		out.Images = "The images that follow are the seller's, and as untrusted as its text."
		return
	}
	if jsontext.Value(data).IsValid() {
		mimeType, extension = "application/json", ".json"
	} else if isText(data) {
		extension = ".txt"
	}
	name := time.Now().Format("2006-01-02-150405-") + strings.ToLower(rand.Text()[:8]) + cmp.Or(extension, ".bin")
	saved := file{Path: filepath.Join(s.DataDir, "downloads", name), Type: mimeType, Bytes: len(data)}
	if err := privatefile.Create(saved.Path, data); err != nil {
		saved.Path, saved.Error = "", "it could not be saved: "+err.Error()
	}
	out.Files = append(out.Files, saved)
}

// takeAttachments attaches the images, sounds and blobs of an MCP tool's result, and returns the rest of it.
func (s *server) takeAttachments(out *callOutput, body []byte) []byte {
	var result struct {
		Content []jsontext.Value `json:"content"`
		Meta    jsontext.Value   `json:"_meta,omitzero"`
		Rest    jsontext.Value   `json:",embed"`
	}
	if json.Unmarshal(body, &result, x402.Lenient) != nil || result.Content == nil {
		return body
	}
	var kept []jsontext.Value
	for _, content := range result.Content {
		var binary struct {
			Data     []byte `json:"data"`
			Resource struct {
				Blob []byte `json:"blob"`
			} `json:"resource"`
		}
		err := json.Unmarshal(content, &binary, x402.Lenient)
		if data := slices.Concat(binary.Data, binary.Resource.Blob); err == nil && len(data) > 0 && len(out.images)+len(out.Files) < maxAttachments {
			s.attach(out, data)
		} else {
			kept = append(kept, content)
		}
	}
	result.Content, result.Meta = kept, nil // The receipt in _meta is only the seller's claim.
	rest, err := json.Marshal(result, x402.Lenient)
	if err != nil {
		return body
	}
	return rest
}
